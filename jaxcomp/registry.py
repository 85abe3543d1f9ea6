"""The short names by which experiment files and sweep folders refer to built-in learners and tasks."""

LEARNERS = {
    "supervised": "jaxcomp.learners.supervised:Supervised",
    "automaton": "jaxcomp.learners.automaton:Automaton",
    "evolution": "jaxcomp.learners.evolution:Evolution",
    "seq2seq": "jaxcomp.learners.seq2seq:Seq2Seq",
    "a2c": "jaxcomp.learners.a2c:A2C",
    "bounded-a2c": "jaxcomp.learners.bounded:BoundedA2C",
    "gp": "jaxcomp.learners.gp:GP",
}
TASKS = {
    "lookup": "jaxcomp.tasks.lookup:Lookup",
    "machine-tasks": "jaxcomp.tasks.machine_tasks:MachineTasks",
    "bandit": "jaxcomp.tasks.bandit:Bandit",
    "bandit-pool": "jaxcomp.tasks.bandit_pool:BanditPool",
    "gymnax": "jaxcomp.tasks.episodic:GymnaxTask",
}
NAMES = LEARNERS | TASKS
