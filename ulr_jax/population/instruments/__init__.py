"""What a fit learns of the errors themselves, one kind of substudy in each file."""
