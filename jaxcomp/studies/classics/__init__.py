"""The field's classic checks of a meta-RL agent: Duan et al.'s RL², and Wang et al.'s tasks."""
