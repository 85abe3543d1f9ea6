"""The short names by which experiment files and sweep folders refer to built-in learners and tasks."""

LEARNERS = {
    "supervised": "jaxcomp.tokens.supervised.learner:Supervised",
    "automaton": "jaxcomp.studies.lookup.automaton:Automaton",
    "evolution": "jaxcomp.agents.evolution:Evolution",
    "seq2seq": "jaxcomp.tokens.seq2seq.learner:Seq2Seq",
    "a2c": "jaxcomp.agents.a2c:A2C",
    "ppo": "jaxcomp.agents.ppo:PPO",
    "references": "jaxcomp.agents.references.learner:References",
    "bounded-a2c": "jaxcomp.studies.bandits.bounded:BoundedA2C",
    "gp": "jaxcomp.studies.bandits.gp.learner:GP",
}
TASKS = {
    "lookup": "jaxcomp.tasks.lookup:Lookup",
    "chains": "jaxcomp.tokens.chains:Chains",
    "machine-tasks": "jaxcomp.tokens.machine_tasks.task:MachineTasks",
    "bandit": "jaxcomp.tasks.bandit:Bandit",
    "bandit-pool": "jaxcomp.studies.bandits.pool.task:BanditPool",
    "bernoulli": "jaxcomp.tasks.bernoulli:Bernoulli",
    "two-step": "jaxcomp.tasks.two_step:TwoStep",
    "mdp": "jaxcomp.tasks.suite.mdp:MDP",
    "hill": "jaxcomp.tasks.suite.hill:Hill",
    "restless-bandit": "jaxcomp.tasks.suite.restless:RestlessBandit",
    "dark-room": "jaxcomp.tasks.suite.dark_room:DarkRoom",
    "t-maze": "jaxcomp.tasks.suite.t_maze:TMaze",
    "repeat-previous": "jaxcomp.tasks.suite.repeat_previous:RepeatPrevious",
    "cartpole-positions": "jaxcomp.tasks.suite.cartpole:CartPolePositions",
    "gymnax": "jaxcomp.tasks.episodic.gymnax_task:GymnaxTask",
}
NAMES = LEARNERS | TASKS
# For a learner and its subclasses, the function `(learner, platform, requested)` that builds a fused kernel.
KERNELS = {
    LEARNERS["supervised"]: "jaxcomp.kernels.tokens.kernel:build",
    LEARNERS["a2c"]: "jaxcomp.kernels.agent.kernel:build",
    LEARNERS["bounded-a2c"]: "jaxcomp.studies.bandits.bounded_kernel:build",
    LEARNERS["ppo"]: "jaxcomp.kernels.ppo.kernel:build",
    LEARNERS["evolution"]: "jaxcomp.kernels.population:build",
}
# For a task, the function `(results)` that yields further sections of the report on a sweep.
SECTIONS = {"restless-bandit": "jaxcomp.studies.classics.volatility:sections"}
