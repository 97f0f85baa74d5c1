from .lsvi_ucb import LSVIUCB as LSVIUCB
from .orrl_mnl import ORRLMNL as ORRLMNL
from .posterior_sampling import PosteriorSampling as PosteriorSampling
from .ucbvi import UCBVI as UCBVI
from .ucrl_vtr import UCRLVTR as UCRLVTR
from .ucrl_vtr import UCRLVTRPlus as UCRLVTRPlus
from .uniform import Uniform as Uniform
