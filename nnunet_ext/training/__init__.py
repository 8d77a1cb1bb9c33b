"""The parts of training that all trainers share."""
