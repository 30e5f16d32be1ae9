"""A real model behind an agent, put through a lost reply and a late commit. Run by `make real-model`."""
