"""Sample complexity bounds and the allocations that attain them."""
