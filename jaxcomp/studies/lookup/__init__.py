"""Liška, Kruszewski and Baroni: a search for a network that composes lookup tables."""
