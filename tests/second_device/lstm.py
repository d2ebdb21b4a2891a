"""An LSTM in one call for a whole sequence, as cuDNN runs it, and under its rules."""

import torch

from .backend import CPU, SIM


def packed_lstm(packed, running, start, weights, has_biases, layers, dropout, train, both_ways):
    if any(tensor.is_cpu for tensor in (packed, *start, *weights)) or not running.is_cpu:
        raise RuntimeError("an LSTM on sim needs its batch sizes on the CPU, and all else on sim")
    with torch.device(CPU):
        start, weights = ([tensor.cpu() for tensor in group] for group in (start, weights))
        options = has_biases, layers, dropout, train, both_ways
        results = torch.lstm(packed.cpu(), running, start, weights, *options)
    if not train and results[0].requires_grad:
        results[0].register_hook(_refuse_backward)
    return tuple(result.to(SIM) for result in results)


def _refuse_backward(gradient):
    raise RuntimeError("an LSTM's backward pass can only be called in training mode")
