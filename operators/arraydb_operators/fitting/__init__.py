"""What all model families share: starts, convergence, checkpoints, losses, constraints and the final scoring."""
