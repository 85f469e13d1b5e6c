import copy

import pytest
import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ce_runtime.kernels import speed_up


@pytest.mark.parametrize("shape", [(0, 12), (1, 12), (3, 5, 12), (300, 12)])
@pytest.mark.parametrize("frozen", [False, True])
def test_outputs_and_gradients_are_torchs(shape, frozen):
    torch.manual_seed(0)
    stock = torch.nn.Sequential(
        torch.nn.Linear(12, 20), NewGELUActivation(), Conv1D(7, 20), torch.nn.Linear(7, 9, bias=False)
    )
    stock[2].requires_grad_(not frozen)
    ours, inputs = copy.deepcopy(stock), torch.randn(shape, requires_grad=True)
    speed_up(ours)
    assert ours.state_dict().keys() == stock.state_dict().keys()
    if not inputs.numel():
        assert ours[0](inputs).shape == (0, 20)
        return

    def run(model):
        outputs = model(inputs)
        wanted = [inputs, *(weight for weight in model.parameters() if weight.requires_grad)]
        with torch.no_grad():
            plain = model(inputs)
        return [plain, outputs, *torch.autograd.grad(outputs.sin().sum(), wanted)]

    torch.testing.assert_close(run(ours), run(stock), atol=1e-4, rtol=1e-4)
