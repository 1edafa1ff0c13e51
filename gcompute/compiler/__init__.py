"""Lowers a graph to launches and a memory plan, for a device's profile. It needs no device."""
