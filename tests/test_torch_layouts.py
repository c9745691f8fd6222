"""Where torch's noise depends on more than its seed: the tensor's layout, type and size."""

import numpy as np
import pytest

import tokendraw


def views(torch):
    base = torch.rand(60, 50, generator=torch.Generator().manual_seed(0))
    return {
        "transposed": base.T,
        "transposed with gaps": base.T[::2, 3:40],
        "gaps": base[::2, ::3],
        "one row": base.T[:1],
        "expanded rows": base[0].expand(30, 50),
        "expanded columns": base[:, :1].expand(60, 50),
        "wide windows": base[0].unfold(0, 35, 1),
        "narrow windows": base[0].unfold(0, 15, 1),
    }


def test_cpu_noise_follows_the_layout(cpu, torch):
    for name, probs in views(torch).items():
        theirs, ours = (torch.Generator().manual_seed(1) for _ in range(2))
        rng = tokendraw.TorchRNG(1)
        for _ in range(3):
            expected = torch.multinomial(probs, 1, generator=theirs)[:, 0].tolist()
            assert tokendraw.sample(probs, seed=ours).tolist() == expected, name
            assert tokendraw.sample(probs, seed=rng).tolist() == expected, name


def test_a_softmax_has_no_layout_to_follow(torch):
    logits = views(torch)["transposed"]
    expected = torch.multinomial(logits.softmax(-1), 1, generator=torch.Generator().manual_seed(1))
    assert tokendraw.sample_logits(logits, seed=tokendraw.TorchRNG(1)).equal(expected[:, 0])


@pytest.mark.gpu
def test_cuda_noise_is_torchs_or_refused(torch):
    base = torch.rand(60, 50, device="cuda")
    theirs, ours = (torch.Generator("cuda").manual_seed(1) for _ in range(2))
    with pytest.raises(ValueError, match=r"transposed.*contiguous"):
        tokendraw.sample(base.T, seed=ours)
    for probs in base.T.contiguous(), base[::2, ::3], base[0].expand(30, 50):
        expected = torch.multinomial(probs, 1, generator=theirs)[:, 0]
        assert tokendraw.sample(probs, seed=ours).equal(expected)


def test_cuda_noise_of_a_transposed_tensor(torch):
    rng = tokendraw.TorchRNG(1, "cuda", 4, 2048)
    with pytest.raises(ValueError, match=r"transposed.*contiguous"):
        tokendraw.sample(views(torch)["transposed"], seed=rng)
    assert rng.offset == 0


def test_cuda_noise_that_torch_makes_in_pieces(backend):
    rng = tokendraw.TorchRNG(1, "cuda", 4, 2048, vocab_size=2**28)
    assert backend.sample(np.eye(2, dtype=np.float32), seed=rng).tolist() == [0, 1]
    offset = rng.offset
    with pytest.raises(ValueError, match="805306368 elements"):
        backend.sample(np.eye(3, dtype=np.float32), seed=rng)
    assert rng.offset == offset


def test_narrow_types_draw_as_float32(torch):
    probs = views(torch)["gaps"].bfloat16()
    with pytest.warns(UserWarning, match=r"probs\.float\(\)"):
        tokens = tokendraw.sample(probs, seed=tokendraw.TorchRNG(1))
    expected = torch.multinomial(probs.float(), 1, generator=torch.Generator().manual_seed(1))
    assert tokens.equal(expected[:, 0])


def test_a_torch_whose_cpu_noise_is_mkls(torch, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.6.0+cpu")
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    with pytest.raises(ValueError, match=r"torch 2\.6\.0.*2\.7 or later"):
        tokendraw.sample([0.5, 0.5], seed=torch.Generator())
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: False)
    assert tokendraw.sample([0.0, 1.0], seed=torch.Generator()) == 1
