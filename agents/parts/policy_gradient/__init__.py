"""What the actor-critic agents share: estimator x policy loss x regulariser."""
