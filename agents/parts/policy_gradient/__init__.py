"""The components of the actor-critic agents. Each combines an advantage estimator, a policy loss and regularisers.

Shapes are time-major: T is the number of steps and B the number of unrolls. pi is the policy that is being trained, and
mu is the behaviour policy, which chose the actions.
"""
