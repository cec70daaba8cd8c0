"""Files from other tools: ExecuTorch's .pte, and Qualcomm's context binaries and DLCs.

Each becomes PyTorch modules, which go through the ordinary front end.
"""
