"""What a journal means: writes, approvals, guard, budget and result. No I/O."""
