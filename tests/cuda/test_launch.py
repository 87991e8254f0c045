import numpy as np
import pytest

from xops._backends import cuda

COPY = cuda.Kernel(
    """
    KERNEL copy(const int *x, Layout<RANK> layout, i64 size, int *out, u64 *sums) {
        for (i64 i = grid_thread(); i < size; i += grid_threads()) out[i] = x[layout.offset(i)];
        __syncthreads();
        atomicAdd(&sums[0], warp_sum(threadIdx.x % WARP));
        atomicAdd(&sums[1], warp_running_sum(1));
        atomicAdd(&sums[2], warp_min<8>(threadIdx.x % WARP));
    }
    """,
    "copy",
)


@pytest.mark.parametrize(
    ("view", "rank"),
    [
        (lambda x: x, 1),
        (lambda x: x[::-1, None, :, ::2], 2),
        (lambda x: x.T, 3),
        (lambda x: x[1, 2, 3, ...], 1),
    ],
)
def test_kernels_read_views_in_place(gpu, view, rank):
    values = np.arange(120, dtype="int32").reshape(4, 5, 6)
    x, out = view(gpu.put(values)), gpu.put(np.zeros(view(values).size, "int32"))
    sums, layout = gpu.put(np.zeros(3, "uint64")), cuda.Layout.of([x])
    COPY(2, 32, x, layout, x.size, out, sums, RANK=layout.rank)
    assert layout.rank == rank
    np.testing.assert_array_equal(gpu.get(out), view(values).ravel())
    assert gpu.get(sums).tolist() == [64 * 496, 2 * 528, 2 * 8 * (8 + 16 + 24)]
