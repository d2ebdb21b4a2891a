from lightning import Callback
class InformationPlane(Callback):
    def __init__(self) -> None: pass
