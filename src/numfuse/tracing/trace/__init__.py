"""The parts of the tracer, which runs a call on symbolic values so that later calls need no Python."""
