"""A recurrent agent of parts that a user can swap: encoder, core and policy."""
