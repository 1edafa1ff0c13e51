"""From ops to shader launches: the variants, the rules that choose them, and the limits they obey."""
