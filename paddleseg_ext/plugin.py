"""Importing this module patches Paddle and PaddleSeg, and registers every component with PaddleSeg."""

import warnings

# First, because it loads NumPy before Paddle (2.6.2 crashes otherwise) and sets what MKL reads when it loads.
from paddleseg_ext.upstream import cpu

cpu.use_wide_mkl_kernels()
cpu.disable_thread_spinning()
warnings.filterwarnings("ignore", message="No ccache found|When training, we now always track|Dataset exists already")
warnings.filterwarnings("ignore", message="There are some unused values in state_dict")  # Resuming any warm-up.

from paddleseg.cvlibs import manager

from paddleseg_ext.data import augment
from paddleseg_ext.data.corruptions import CORRUPTIONS
from paddleseg_ext.data.sensor_faults import SecondSensorJitter, SensorDropout, SensorMisalignment
from paddleseg_ext.losses.balanced import BalancedCrossEntropyLoss, BoundaryLoss, ForegroundLoss
from paddleseg_ext.losses.lovasz import FastLovaszSoftmaxLoss
from paddleseg_ext.losses.ohem import FastOhemCrossEntropyLoss
from paddleseg_ext.losses.subsampled import SubsampledLoss
from paddleseg_ext.models.backbones.dinov2 import DINOV2S
from paddleseg_ext.models.backbones.mobilenet import MOBILENETS
from paddleseg_ext.models.backbones.resnet import RESNETS
from paddleseg_ext.models.dafnet import DAFNet
from paddleseg_ext.models.dinofpn import DinoFPN
from paddleseg_ext.models.duoliteseg import DuoLiteSeg
from paddleseg_ext.models.emffnet import EMFFNet
from paddleseg_ext.models.heads.classifiers import ConvHead, LinearHead
from paddleseg_ext.models.layers.thermal_fusion import (
    AdditiveFusion,
    CrossModalWeightedFusion,
    MultiScaleAttentionFusion,
)
from paddleseg_ext.models.litefpn import LiteFPN
from paddleseg_ext.models.ppliteseg_spca import PPLiteSegSPCA
from paddleseg_ext.optimizers.muon import Muon
from paddleseg_ext.training.dataset import Dataset
from paddleseg_ext.upstream import cuda_libraries, data_loader, paddle_inference, paddleseg_patches

for _patch in paddleseg_patches.PATCHES:
    _patch()
cuda_libraries.patch_cuda_library_paths()
data_loader.patch_loader_error_propagation()
paddle_inference.patch_inference_config()

manager.MODELS.add_component([LiteFPN, DinoFPN, PPLiteSegSPCA, DuoLiteSeg, ConvHead, LinearHead])
manager.MODELS.add_component([EMFFNet, DAFNet, AdditiveFusion, MultiScaleAttentionFusion, CrossModalWeightedFusion])
manager.BACKBONES.add_component([*RESNETS, *MOBILENETS, *DINOV2S])
manager.LOSSES.add_component([FastLovaszSoftmaxLoss, BalancedCrossEntropyLoss, ForegroundLoss, BoundaryLoss])
manager.LOSSES.add_component([FastOhemCrossEntropyLoss, SubsampledLoss])
manager.TRANSFORMS.add_component([*CORRUPTIONS, SensorDropout, SensorMisalignment, SecondSensorJitter])
manager.TRANSFORMS.add_component([augment.RandomScaleCrop, augment.RandomFlip, augment.RandomColorJitter])
manager.DATASETS.add_component(Dataset)
manager.OPTIMIZERS.add_component(Muon)
