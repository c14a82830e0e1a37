"""Every tuned constant of the default method.

Grey values run from about 0 to 1. *Detail* is a band of them, scaled so that white noise keeps
its variance, and σ is the noise in that band. Lengths are in pixels after binning.
"""

# Survey (survey.py)
FEWEST_PIXELS_TO_BIN = 2**20  # Smaller planes are rarely oversampled, and have none to spare.
OVERSAMPLED_RATIO = 0.25  # A sharp edge has about half the energy of the next coarser band.
BAND_SIGMAS = (0.58, 1.8)  # The difference of Gaussians that leaves the detail.
JPEG_VARIANCE = (1.3 / 255) ** 2  # Compression artefacts, which the finest detail does not show.
JPEG_TAIL = (0.65, 1.1, 5.0)  # Their quantile, its bias, and their largest ratio to the quiet ones.
MOST_BAND_NOISE = 4.0  # The band has at most this many times the noise of the finest detail.
NOISE_RANGE = (0.3, 8.0)  # At any brightness, noise is within these multiples of the usual.

# Focus (focus.py)
POOLS = ((1.0, 0.3, 0.16), (2.5, 0.12, 0.07))  # Width in patches, threshold in σ², and weight.
PIXEL_SIGMA = 1.3  # The width over which a pixel's own detail is gathered.
PIXEL_THRESHOLD = (2.0, 0.9)  # It counts above (a + b ln(planes)) σ².
FOCUS_FLOOR = 0.08  # In σ²: the focus of a plane in which nothing stands out from noise...
FOCUS_TRACE = 0.002  # ...plus this share of its pooled codes, so that it beats a blank plane.
TAUGHT_ODDS = (4.0, 5.0)  # Taught focus counts fully above these log-odds, and falls this slowly.
TAUGHT_FLOOR = 1e-3  # In σ². Where no plane has more wanted focus, none stands out.

# Energy (energy.py, decision.py)
SIGNIFICANCE = (0.4, 2.0)  # Past this logarithm of its lead, a plane gains this many σ per unit.
SEAM_PRICE = 3.4  # λ, per pixel of a seam's length and per unit of grey that it jumps.
SWITCH_PRICE = (1.5, 0.55)  # μ for any change of plane: times σ, plus times the best detail nearby.
FRINGE_PRICE = 9.0  # ν for skipping a plane: times the strength of the fringes nearby.
LEAVE_PRICE = 2.8  # The detail that a pixel must gain per unit of brightness that it changes...
LEAVE_SIGMAS = (1.2, 40.0)  # ...with the gain and the change averaged over these widths.
LEAST_DETAIL = 0.6  # A pixel stays if its own detail is below this part of its change in grey...
LIKE_THE_EDGES = (1.1, 5.0)  # ...and below this many times the picture's detail within this width.
LEAST_PROMINENCE = 0.35  # A pixel stays if its own peak stands out little more than noise would.
LEAST_SHOWN = 0.5  # A pixel stays if the picture would show less than this part of its own detail.
SPECK = (2.5, 0.3)  # Within this width, at least this share of the pixels must leave together.
PINHOLE = 0.5  # Where more than this share leaves, a pixel that gains needs no least detail.
PREFERRED_SIGMA = 2.5  # With `prefer`, most pixels within this width must see the near surface.
TABLE_ENTRIES = (2**19, 5 * 2**20)  # Patches × planes: half the pixels, but within these bounds.
SWEEPS = 3  # Of message passing, at each of...
LEVELS = 3  # ...this many sizes of patch.

# Unstained cells (heights.py). The rule fades in through each range.
CELL_SIGMA = 2.0  # In patches: the width over which both signs are averaged.
CELL_FOOT = (0.32, 0.42)  # The least detail of any plane beyond noise, as a part of the most.
CELL_LIKENESS = (0.7, 0.5)  # The correlation of the first plane with the last.

# Heavy noise (decision.py)
HEAVY_NOISE = 0.02  # Below this part of the stack's range, a tidy index map is worth more.
QUIET_SIGNAL = 0.08  # Below this share of signal there is no specimen, and nothing to choose.
QUIET_SIGMA = 3.0  # The width over which two planes are compared...
QUIET_LIMIT = 1.5  # ...and how many times the variance of noise they may differ by.

# Heights and confidence (heights.py)
PEAK_LEVEL = 0.75  # A focus peak is the run of planes above this part of its top.
PEAK_WIDTH = 2.5  # Heights are judged in planes, or in this part of a usual peak if that is more.
SAME_SURFACE = 1.5  # Heights that differ by more of those units belong to different surfaces.
AGREEMENT_SIGMA = 3.0  # The width over which the pixels' own heights must agree with the height.
CLEAR_GAIN = (0.3, 1.5)  # A surface of its own gains this part of σ + old detail, over this width.
CLEAR_PROMINENCE = 0.25  # A peak that stands out less than this lowers the confidence.
SIGNAL_SIGMA = 4.0  # The width over which detail is compared with noise.
SIGNAL_TO_NOISE = (1.4, 0.4)  # Confidence rises from this energy, in σ², to a half this much later.
NEAR_A_JUMP = (7.0, 0.22)  # Over this width, this variance of heights halves a place's isolation.
LOW_TEXTURE = 1.1  # With this part of the energy around, a pixel's height is half its neighbours'.
SECOND_PEAK = (0.15, 0.6)  # The ratio of peaks that halves confidence near a jump, and anywhere.
