"""The front end for graphs from `torch.export`. Importing this needs PyTorch."""
