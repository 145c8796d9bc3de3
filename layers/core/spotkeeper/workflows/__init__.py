"""Read the world, ask the policy, take one repeatable step."""
