"""The shipped config of each network. A network that is listed here is tested on the CPU and the GPU."""

MODEL_CONFIGS = {
    "LiteFPN": "quick/rural",
    "DinoFPN": "quick/accurate",
    "PPLiteSegSPCA": "rural_ppliteseg_sp_ca",
    "EMFFNet": "mfnet_emffnet",
    "DAFNet": "rail_dafnet",
    "DuoLiteSeg": "mfnet_duoliteseg",
}
