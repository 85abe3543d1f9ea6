"""Small finite problems, given as tables: the tasks that the fused actor-critic kernel can play."""
