"""Uses of NumPy, as text. `;;` or a line's end parts them, and the last statement is the result.

`a` and `b` are 3 by 4, `c` is 2 by 3 by 4, `s` is 4 by 4, and `v` and `w` have length 4. `n` is `a`
with NaN, `e` has the edge cases of floats, `m` is a mask for `a`, `i` holds 6 positions below 3,
and `j` positions along the rows of `a`.
"""

import numpy as np

CALLS = """
np.einsum('ij,kj->ik', a, b) ;; np.einsum('ij,ij->i', a, b) ;; np.einsum('...j,j', c, v)
np.einsum('ii', s) ;; np.einsum('ii->i', s) ;; np.einsum('ij->ji', a) ;; np.einsum('ij->i', a)
np.einsum('i,ij,jk', v, s, s, optimize=True) ;; np.einsum(a, [0, 1], v, [1], [0])
np.einsum('ij,j', a, v, dtype=float) ;; np.einsum('ij,ij', m, m)
np.einsum('ij,j', a, [1, 2, 3, 4]) ;; np.tensordot(c, a) ;; np.tensordot(a, s, 1)
np.tensordot(a, b, (0, 0)) ;; np.tensordot(v, w, 0) ;; np.tensordot(c, b, ([2, 1], [1, 0]))
np.tensordot(a, b) ;; np.inner(a, b) ;; np.inner(a, 2) ;; np.dot(c, c.mT) ;; np.vdot(a, b)
np.outer(a, v) ;; np.kron(a, v) ;; np.vecdot(a, v) ;; np.vecdot(a, b, axis=0)
np.vecdot(a, b, keepdims=True) ;; np.matvec(c, v) ;; np.vecmat(v, s) ;; np.trace(s)
c.trace(1, 1, 2) ;; np.cross(a[:, :3], v[1:]) ;; np.cross(a, b, axis=0)
np.linalg.matrix_power(s, 3) ;; np.linalg.matrix_power(s, 0) ;; np.linalg.multi_dot([a, s, v])
np.linalg.norm(a) ;; np.linalg.norm(a, 1, 0) ;; np.linalg.norm(v, np.inf) ;; np.linalg.norm(v, 3)
np.linalg.norm(a, 0, 1, True) ;; np.linalg.norm(a, 1) ;; np.linalg.norm(c, -np.inf, (2, 1))
np.linalg.norm(a, 'fro') ;; np.linalg.vector_norm(c, axis=(0, 2), ord=-np.inf)
np.linalg.matrix_norm(c, keepdims=True) ;; np.linalg.trace(c) ;; np.linalg.diagonal(c, offset=1)
np.linalg.outer(v, w) ;; np.linalg.vecdot(a, b) ;; np.linalg.matmul(a, s)
np.linalg.tensordot(c, a) ;; np.linalg.cross(a[:, 1:], b[:, 1:]) ;; np.linalg.matrix_transpose(c)

a.cumsum() ;; np.cumsum(c, 1) ;; np.cumsum(m, -1) ;; a.cumprod(0) ;; np.cumsum(a, 1, np.float64)
np.cumulative_sum(a, axis=0, include_initial=True) ;; np.cumulative_prod(v, include_initial=True)
np.add.accumulate(a) ;; np.multiply.accumulate(a, 1) ;; np.maximum.accumulate(n, axis=1)
np.fmin.accumulate(n) ;; np.logical_or.accumulate(a > 0, 1) ;; np.logical_xor.accumulate(m)
np.add.reduce(c, (0, 2), keepdims=True) ;; np.multiply.reduce(a, None, initial=2)
np.minimum.reduce(a, where=m, initial=1) ;; np.fmax.reduce(n, 1) ;; np.logical_and.reduce(a)
np.logical_or.reduce([m, a > b]) ;; np.bitwise_or.reduce(m) ;; np.logical_xor.reduce(m, 1)
np.logaddexp.reduce(a, 1) ;; np.add.reduce(m, dtype=bool) ;; np.add.reduceat(a, [0, 2, 1], 1)
np.maximum.reduceat(v, [0, 3]) ;; np.subtract.outer(v, a) ;; np.less.outer(v, w)
np.add.outer(v, 2)

a.sum(where=m) ;; a.sum(0, initial=5) ;; np.prod(a, 1, where=v > 0) ;; a.max(1, where=m, initial=-9)
np.min(a[:0], 0, initial=3) ;; a.mean(1, where=m) ;; a.var(0, where=m, ddof=1) ;; np.all(a, where=m)
np.std(a, 1, np.float64, None, 1, True) ;; np.var(a, correction=1) ;; np.any(a > 9, 0, None, True)
np.std(a, 0, mean=a.mean(0, keepdims=True)) ;; np.ptp(a, 0) ;; np.count_nonzero(a, 1)
np.average(a) ;; np.average(a, 1, abs(v) + 1) ;; np.average(a, None, abs(b), True)
np.average(c, (2, 1), abs(a.T), keepdims=True) ;; np.average(a, 0, returned=True) ;; np.cov(a)
np.cov(a, rowvar=False, bias=True) ;; np.cov(v, w) ;; np.cov(v) ;; np.corrcoef(a, b)
np.cov(a, aweights=abs(v) + 1) ;; np.nansum(n, 0) ;; np.nanprod(n)
np.nanmean(n, 1, keepdims=True) ;; np.nanvar(n, 0) ;; np.nanstd(n, ddof=1) ;; np.nanmax(n, 1)
np.nanmin(n) ;; np.nanmax(n, 0, initial=0) ;; np.nanargmax(n, 0) ;; np.nanargmin(n)
np.nancumsum(n, 1) ;; np.nancumprod(n) ;; np.nanmean(a) ;; np.nan_to_num(e)
np.nan_to_num(e, nan=1, posinf=2, neginf=3) ;; np.nan_to_num(n, copy=False) ;; np.nanmedian(n, 1)
np.nanmedian(n) ;; np.nanquantile(n, 0.3, 0) ;; np.nanpercentile(n, [10, 75])

np.sort(n) ;; np.sort(a, 0) ;; np.sort(a, None) ;; np.argsort(n, stable=True)
a.argsort(0, 'stable') ;; np.partition(a, 2)[:, 2]
np.take_along_axis(a, np.argpartition(a, -2), 1)[:, -2] ;; a.sort(0); a
a[1].partition(0); a[1, 0] ;; np.lexsort((v, w > 0)) ;; np.searchsorted(np.sort(v), a)
np.sort(n, None).searchsorted(n, 'right') ;; np.sort(n, None).searchsorted(n)
np.searchsorted(np.sort(v), 0.5) ;; np.searchsorted([-1, 0, 1], a)
np.searchsorted(v, a, sorter=v.argsort()) ;; np.digitize(a, [-1, 0, 2])
np.digitize(a, np.sort(v)[::-1], True) ;; np.isin(a, v) ;; np.isin(a, [1, 2], invert=True)
np.median(a) ;; np.median(n, 0) ;; np.median(c, (0, 2), keepdims=True) ;; np.quantile(a, 0.3, 1)
np.percentile(a, [5, 50, 100], 0, keepdims=True) ;; np.quantile(n, 0.5, 1, method='nearest')
np.quantile(a, 0.4, method='midpoint') ;; np.interp(a, [-2, 0, 1], v[:3])
np.interp(n, np.arange(4), v, -7, 7) ;; np.histogram(a, 3) ;; np.histogram(a, 4, (-2, 2), weights=b)
np.histogram(a, [-3, 0, 0.5, 2], density=True)

np.take_along_axis(a, j, 1) ;; np.take_along_axis(a, i, None) ;; np.take(a, i + 3, 1, mode='wrap')
a.take(i * 9 - 2, mode='clip') ;; np.compress([True, False, True], a, 0)
np.choose(i, [1, 5.5, i]) ;; np.select([m, a > b], [a, 2], b) ;; a[np.array([True, False, True])]
c[..., np.tri(3, 4, dtype=bool)] ;; np.array([5.0, 6, 7])[i]
y = np.eye(4); z = y[v.argmax()]; y += 1; z += 2; y, z ;; np.bincount(i, minlength=3)
np.bincount(i, c.ravel()[:6], 5) ;; np.put_along_axis(a, j, 7, 1); a
np.put_along_axis(a, a.argsort(0, stable=True), b, 0); a ;; a.put(i, [1, 2]); a
np.putmask(a, m, v); a ;; np.copyto(a, v, where=m); a ;; np.fill_diagonal(s, 9); s
np.fill_diagonal(a.T, w); a ;; a.fill(2); a ;; s.flat[::5] += 1; s ;; a.T.flat[3]
np.add.at(a, i, v); a ;; np.add.at(a, (i, i[::-1]), 1); a ;; np.maximum.at(v, i, c.ravel()[:6]); v
np.subtract.at(a, (slice(None), i), 2); a ;; np.multiply.at(a.T, i, 2); a ;; np.add.at(a, 1, v); a
np.logical_or.at(m, (i, 0), True); m ;; y = np.zeros((3, 4)); np.add.at(y, i, a[i]); y
a[i] = c.reshape(6, 4); a ;; a[i, i] += 1; a ;; a[:, [0, 2]] = 5; a ;; a[[0, 1]] = a[[1, 0]]; a
c[0, :, i] = 3; c ;; k = v[:3].argmax(); a[k][1:] = 0; a ;; a[np.eye(3, 4, dtype=bool)] = v[:3]; a

a[m] = 0; a ;; a[m] += 1; a ;; a[a > 0] = b[a > 0] * 2; a ;; a[~m] = np.maximum(a[~m], b[~m]); a
a[:, v > 0] = 7; a ;; a[m[:, 0]] = v; a ;; a[m[:, 0], 1] *= 2; a ;; c[:, m] -= 1; c
c[0, :, v > 0] = v[:3]; c ;; a[m] = np.arange(7); a
a[m[:, 0]] -= b[m[:, 0]] * v[:3][m[:, 0]][:, None]; a ;; a[m].sum() ;; a[m].mean()
np.std(a[m] ** 2) ;; a[m].max() ;; np.min(a[m[:, 0]], 0) ;; a[m[:, 0]].mean(axis=0)
a[m[:, 0]].sum(1).max() ;; (a[m] > 0).any() ;; np.where(a[m] > 0, b[m], 1).sum()
y = a[m]; y += 1; b[m] = y; a, b ;; y = np.zeros(a.shape); y[m] = np.sqrt(abs(a[m])); y
c[0, :, v > 0].sum(0) ;; np.nansum(n[m])

np.add(a, b, out=a); a ;; np.add(v, 1, b); b ;; np.multiply(a, b, out=a, where=m)
np.greater(a, b, out=m) ;; np.divide(a, b, out=np.zeros(a.shape), where=b != 0)
np.add(a[:, :2], 0.5, out=j, casting='unsafe') ;; np.clip(a, -1, 1, a); a ;; a.clip(0, out=b); b
np.matmul(a, s, out=b); b ;; np.dot(a, s, out=b); b ;; np.max(a, 0, out=v); v
np.maximum.reduce(a, out=v); v ;; np.concatenate([v[2:], w[:2]], out=v); v
np.einsum('ij,j->ij', a, v, out=b); b ;; np.take(v, [3, 2, 1, 0], out=w); w ;; a @= s; a
a **= 2; a ;; np.add(a, b, dtype=float) ;; np.where(m, np.negative(a, where=m, out=None), 0)
np.divmod(a, 2, out=(a, b))

np.arctan2(e[:, None], e) ;; np.hypot(e[:, None], e) ;; np.copysign(e[:, None], e[1:])
np.signbit(e[1:]) ;; np.cbrt(e) ;; np.heaviside(e, 0.5) ;; np.logaddexp(e[:, None], e)
np.logaddexp2(e[:, None], e) ;; np.deg2rad(a) ;; np.degrees(a) ;; np.modf(e) ;; divmod(a, 2)
np.conj(a) ;; a.real ;; np.imag(a) ;; np.round(a / 7, 2) ;; (a * 17).round(-1) ;; np.fix(a)
np.sinc(a) ;; np.isposinf(e) ;; np.isneginf(e) ;; np.isclose(e[:, None], e)
np.isclose(n, n, equal_nan=True) ;; np.allclose(a, b, atol=9) ;; np.array_equal(a, a) ;; np.diff(a)
np.diff(a, 2, 0) ;; np.diff(m) ;; np.diff(a, prepend=0, append=b[:, :1])
np.ediff1d(a, to_begin=1) ;; np.gradient(a) ;; np.gradient(a, 0.5, axis=1, edge_order=2)
np.gradient(v, [0, 1, 3, 7], edge_order=2) ;; np.trapezoid(a) ;; np.trapezoid(a, v)
np.trapezoid(a, b, axis=0) ;; np.polyval(v, a) ;; np.vander(v, 3) ;; np.convolve(a.ravel(), v)
np.convolve(v, a.ravel(), 'same') ;; np.convolve(v, [1, 2], 'valid') ;; np.correlate(a.ravel(), v)
np.correlate(v, a.ravel(), 'same') ;; np.correlate(v, w[:3], 'full') ;; sliding_window_view(v, 2)
sliding_window_view(a, (2, 3)) ;; sliding_window_view(c, 2, 1).mean(-1)

a.reshape(2, 6, order='F') ;; a.T.reshape(-1) ;; a.T.ravel('F') ;; a.flatten()
np.reshape(a, 12, copy=True) ;; a.astype(a.dtype) ;; a.astype(a.dtype, copy=False)
np.astype(a, float) ;; a.view() ;; a.copy('F').ravel() ;; np.asarray(a) ;; np.array(a)
np.asarray(a, float) ;; np.ascontiguousarray(a.T) ;; np.array(v, ndmin=3)
np.array([[a[0, 0], 1], [2, v.sum()]]) ;; a * [v[0], v[1], 1, 2] ;; np.atleast_2d(v, a)
np.atleast_3d(v) ;; np.broadcast_arrays(a, v) ;; np.unstack(a, axis=1) ;; np.hsplit(a, 2)
np.vsplit(a, [1]) ;; np.dsplit(c, 2) ;; np.rot90(a) ;; np.rot90(c, -1, (2, 0)) ;; np.fliplr(a)
np.flipud(a) ;; np.rollaxis(c, 2) ;; np.diagonal(a, 1) ;; c.diagonal(-1, 2, 0) ;; np.diag(a)
np.diag(v, -1) ;; np.diag(v, 2) ;; np.column_stack([v, s]) ;; np.dstack([a, b]) ;; np.append(a, 1)
np.append(a, [v], 0) ;; np.block([[a, b], [s, s]]) ;; np.delete(a, 1, 1)
np.concatenate([a, b], dtype=float) ;; np.stack([v, w], dtype=float) ;; np.meshgrid(v, w[:2])
np.meshgrid(v, w, i, indexing='ij', sparse=True) ;; np.pad(a, 1, constant_values=(1, 2))
np.pad(a, (2, 1), 'edge') ;; np.pad(a, (1, 2), 'wrap') ;; np.pad(a, 2, 'symmetric')
np.pad(a, (0, 2), 'reflect') ;; np.pad(v, 7, 'reflect') ;; np.empty_like(a, shape=(2, 2)).shape
np.zeros_like(a, bool, shape=3) ;; np.full((2, 4), v) ;; np.full_like(a, v[0])
np.linspace(v[0], v[1], 5) ;; np.linspace(v, 3, 4, False, axis=1) ;; np.ndim(a) ;; np.isrealobj(a)
a.nbytes ;; y = np.eye(4); y[1] = v; y ;; y = np.arange(a.shape[1]) * 2.0; y[1:] += v[1:]; y
y = np.ones(3); y *= v[0]; y
y = np.identity(4); z = y.T[1]; z[0] = 5; k = np.linalg.det(y); y[:, 1] += v; y, z, k
y = np.empty((2, a.shape[1])); y[0], y[1] = v, w; y ;; y = np.zeros(()); z = y; z += v[0]; y
y = np.eye(a.shape[0], a.shape[1], 1); y += a; y ;; y = v[0]; z = y; z += 1; y, z
y = v[0, ...]; y += 1; v

np.linalg.solve(s, v) ;; np.linalg.solve(np.stack([s, s.T]), a.T) ;; np.linalg.inv(s)
np.linalg.det(c[..., 1:]) ;; np.linalg.det(s * [1, 0, 1, 1]) ;; np.linalg.slogdet(c[..., :3]).sign
np.linalg.slogdet(s) ;; np.linalg.cholesky(c @ c.mT) ;; np.linalg.matrix_power(s, -1)
np.linalg.cholesky(np.triu(s @ s.T), upper=True)

a[np.where(m)] = 5; a ;; a[m.nonzero()] += b[m]; a ;; a.T[np.nonzero(m)[::-1]] = b[m]; a
k = np.where(v > 0)[0]; w[k] *= v[k]; w ;; k = np.flatnonzero(v > 0); k -= 1; a[:, k] = 8; a
k = i > 0; np.add.at(a, i[k], c.reshape(6, 4)[k]); a ;; a[i[i > 0], 1:].sum(0) ;; np.median(a[m])
k = i > 0; np.bincount(i[k], c.ravel()[:6][k], 3) ;; np.dot(a[m], b[m]) ;; np.count_nonzero(a[m])
k = np.arange(4)[v > 0]; w[k - 4] = v[k]; w ;; np.median(n[m[:, 0]], 0) ;; np.arange(4)[v > 0].max()
np.piecewise(a, [a < 0, a > 1], [lambda t: t * t, 5, abs]) ;; np.unravel_index(a.argmax(), a.shape)
np.ravel_multi_index((i, i), (3, 4)) ;; s[np.triu_indices_from(s, 1)] ;; np.unwrap(a * 3)
np.insert(v, 0, 9) ;; np.insert(a, -1, v[:3], 1) ;; np.insert(a, 3, b, 0) ;; np.r_[0, v, 1:3]
np.c_[np.ones(3), a] ;; y = np.exp(np.mgrid[:4]); y *= v; y ;; np.linspace(0, v[0], retstep=True)
y = np.arange(4.0); k = np.where(y > 1)[0]; y[: len(k)] = v[:2]; y
np.einsum('ij->ji', m) ;; np.einsum('ij->i', m)

special.logsumexp(a, 1, keepdims=True) ;; special.logsumexp(e[1:]) ;; special.softmax(a, axis=0)
special.log_softmax(a) ;; special.ndtr(e) ;; special.xlogy(a, abs(b)) ;; special.xlog1py(a, abs(b))
special.logit(abs(a) / 4) ;; special.log_expit(e) ;; special.entr(e) ;; special.erfc(e)
"""


def calls():
    found = (text.strip() for line in CALLS.splitlines() for text in line.split(";;"))
    is_new = hasattr(np, "matvec")  # In NumPy 2.2.
    return [
        text for text in found if text and (is_new or not ("matvec" in text or "vecmat" in text))
    ]


def arrays(dtype):
    generator = np.random.default_rng(1)
    shapes = {"a": (3, 4), "b": (3, 4), "c": (2, 3, 4), "s": (4, 4), "v": 4, "w": 4}
    found = {
        name: (generator.integers(-7, 8, shape) / 2).astype(dtype) for name, shape in shapes.items()
    }
    floats = dtype if np.dtype(dtype).kind == "f" else float
    found["m"] = np.array([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0]], bool)
    found["n"] = np.where(found["m"], found["a"], np.nan).astype(floats)
    found["e"] = np.array([np.nan, 0, -0.0, np.inf, -np.inf, 1, -2.5, 1e30, 1e-30, 27], floats)
    return found | {"i": np.array([2, 0, 2, 1, 0, 2]), "j": np.array([[3, 0], [-1, 1], [2, 2]])}
