from mcdcli.segmentation.areas import dice_of as dice_of
from mcdcli.segmentation.areas import iou_of as iou_of
