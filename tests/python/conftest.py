import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # Workers run side by side.
    torch.set_num_threads(1)
