"""What commands share: contexts, the planner, the refit policy, artifacts and output."""
