"""An LSTM in one call for a whole sequence, as cuDNN runs it, and under its rules."""

import torch

from .backend import CPU, SIM
from .meter import unmetered


class _Moved(torch.autograd.Function):
    """A copy that only the simulation needs, which the meter therefore does not count."""

    @staticmethod
    def forward(context, tensor, device):
        context.origin = tensor.device
        with unmetered():
            return tensor.to(device)

    @staticmethod
    def backward(context, gradient):
        with unmetered():
            return gradient.to(context.origin), None


def packed_lstm(packed, running, start, weights, has_biases, layers, dropout, train, both_ways):
    if any(tensor.is_cpu for tensor in (packed, *start, *weights)) or not running.is_cpu:
        raise RuntimeError("an LSTM on sim needs its batch sizes on the CPU, and all else on sim")
    with torch.device(CPU):
        start, weights = ([_Moved.apply(t, CPU) for t in group] for group in (start, weights))
        options = has_biases, layers, dropout, train, both_ways
        results = torch.lstm(_Moved.apply(packed, CPU), running, start, weights, *options)
    if not train and results[0].requires_grad:
        results[0].register_hook(_refuse_backward)
    return tuple(_Moved.apply(result, SIM) for result in results)


def _refuse_backward(gradient):
    raise RuntimeError("an LSTM's backward pass can only be called in training mode")
