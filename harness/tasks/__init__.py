"""Tasks, a file each. A task gives requests and scores the replies. They import torch only when they run."""
