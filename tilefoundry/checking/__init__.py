"""`tf.check`: every back end at hand against the reference, on whole, poisoned outputs."""
