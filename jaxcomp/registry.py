"""The short names by which experiment files and sweep folders refer to built-in learners and tasks."""

LEARNERS = {
    "supervised": "jaxcomp.learners.supervised.learner:Supervised",
    "automaton": "jaxcomp.studies.lookup.automaton:Automaton",
    "evolution": "jaxcomp.learners.evolution:Evolution",
    "seq2seq": "jaxcomp.learners.seq2seq:Seq2Seq",
    "a2c": "jaxcomp.learners.a2c:A2C",
    "ppo": "jaxcomp.learners.ppo:PPO",
    "references": "jaxcomp.learners.references.learner:References",
    "bounded-a2c": "jaxcomp.studies.bandits.bounded:BoundedA2C",
    "gp": "jaxcomp.learners.gp.learner:GP",
}
TASKS = {
    "lookup": "jaxcomp.tasks.lookup:Lookup",
    "chains": "jaxcomp.tasks.chains:Chains",
    "machine-tasks": "jaxcomp.tasks.machine_tasks.task:MachineTasks",
    "bandit": "jaxcomp.tasks.bandit:Bandit",
    "bandit-pool": "jaxcomp.studies.bandits.pool.task:BanditPool",
    "bernoulli": "jaxcomp.tasks.bernoulli:Bernoulli",
    "two-step": "jaxcomp.tasks.two_step:TwoStep",
    "gymnax": "jaxcomp.tasks.episodic.task:GymnaxTask",
}
NAMES = LEARNERS | TASKS
