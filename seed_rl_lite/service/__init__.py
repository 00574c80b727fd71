"""The gRPC service over which simulators and Ray actors send observations to the learner, and receive actions."""
