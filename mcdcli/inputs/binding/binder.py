from mcdcli.inputs.encoding.binder import Binder as Binder
