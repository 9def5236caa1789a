"""What a schedule is made of: plain data that any thread or machine can run on a part of the tensors."""
