"""The compiler: from a graph to kernels that run."""

VERSION = "0.1.0"
