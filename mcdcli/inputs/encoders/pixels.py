from mcdcli.inputs.encoding.pixels import make_image_encoder as make_image_encoder
from mcdcli.inputs.encoding.pixels import spelled as spelled
