"""Scripts that run in another interpreter. They import nothing of `converter`, and support Python 3.6."""
