"""What everything else stands on: errors, checks, dtypes, views and expressions. No device is needed."""
