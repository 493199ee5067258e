"""Learning from a teacher: its run, the frames that it labels, and the stages that precede the student's training."""
