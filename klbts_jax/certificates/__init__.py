"""What the samples prove about a policy, as pure functions."""
