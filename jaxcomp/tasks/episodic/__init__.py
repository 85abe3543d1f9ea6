"""Tasks that are played in episodes, and any gymnax environment as one."""
