package dev.dragonet;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A camera frame or a photo. It shares the remaining bytes of direct buffers, which must stay valid while it is used,
 * and copies any others. Widths and heights are those from before the rotation, and strides count bytes.
 *
 * <pre>{@code
 * Tensor input = program.prepare(Frame.rgba(pixels, 1920, 1080, rowStride).rotated(90));
 * }</pre>
 */
public final class Frame {
  /** The pixel layouts that use one buffer. Each name gives the order of the bytes. */
  public enum Format {
    /** Alpha is not premultiplied, and what is transparent becomes white. */
    RGBA(0),
    BGRA(1),
    /** The fourth byte is ignored. */
    RGBX(2),
    BGRX(3),
    RGB(4),
    BGR(5),
    GREY(6),
    NV21(8),
    NV12(9),
    I420(10);

    private final int code;

    Format(int code) {
      this.code = code;
    }
  }

  /** The matrix that converts YUV to RGB. */
  public enum YuvMatrix { BT601, BT709, BT2020 }

  /** Says whether luma runs from 0 to 255, or from 16 to 235. */
  public enum YuvRange { FULL, LIMITED }

  /** Says whether a box refers to the upright frame, or to the frame before rotation and mirroring. */
  public enum Coordinates { UPRIGHT, STORED }

  private static final int YUV420 = 7;
  // These are indices into `settings`, after the format, the width and the height.
  private static final int ROTATION = 3;
  private static final int MIRRORED = 4;
  private static final int MATRIX = 5;
  private static final int RANGE = 6;

  // The JNI code reads these three fields by name.
  private final int[] settings;
  private final int[] strides;
  private final ByteBuffer[] planes;

  private Frame(int[] settings, int[] strides, ByteBuffer... planes) {
    this.settings = settings;
    this.strides = strides;
    this.planes = planes;
  }

  /** Wraps pixels in one buffer. A row stride of 0 means that there are no gaps between rows. */
  public static Frame of(Format format, ByteBuffer pixels, int width, int height, int rowStride) {
    return new Frame(settings(format.code, width, height), new int[] {rowStride, 0}, direct(pixels));
  }

  /** Wraps RGBA pixels, as {@link #of} does. */
  public static Frame rgba(ByteBuffer pixels, int width, int height, int rowStride) {
    return of(Format.RGBA, pixels, width, height, rowStride);
  }

  /** Copies pixels of the form 0xAARRGGBB, as Bitmap.getPixels and BufferedImage.getRGB give them. */
  public static Frame argb(int[] colours, int width, int height) {
    ByteBuffer pixels = Tensor.newBuffer(4L * colours.length).order(ByteOrder.LITTLE_ENDIAN);
    pixels.asIntBuffer().put(colours);
    return of(Format.BGRA, pixels, width, height, 0);
  }

  /** Wraps the planes of Android's YUV_420_888. They are taken as full-range BT.601, which its cameras give. */
  public static Frame yuv(ByteBuffer y, ByteBuffer u, ByteBuffer v, int width, int height, int yRowStride,
      int uvRowStride, int uvPixelStride) {
    int[] strides = {yRowStride, 1, uvRowStride, uvPixelStride, uvRowStride, uvPixelStride};
    return new Frame(settings(YUV420, width, height), strides, direct(y), direct(u), direct(v));
  }

  /** Returns the same pixels, marked as needing a clockwise rotation of 0, 90, 180 or 270 degrees to be upright. */
  public Frame rotated(int degrees) {
    DragonetException.require(
        degrees >= 0 && degrees < 360 && degrees % 90 == 0, "the rotation must be 0, 90, 180 or 270 degrees");
    return with(ROTATION, degrees);
  }

  /** Returns the same pixels, with left and right swapped after the rotation. */
  public Frame mirrored(boolean mirrored) {
    return with(MIRRORED, mirrored ? 1 : 0);
  }

  /** Returns the same YUV pixels, marked with another colour space. Decoded HD video is usually BT709 and LIMITED. */
  public Frame colours(YuvMatrix matrix, YuvRange range) {
    return with(MATRIX, matrix.ordinal()).with(RANGE, range.ordinal());
  }

  private Frame with(int place, int value) {
    int[] changed = settings.clone();
    changed[place] = value;
    return new Frame(changed, strides, planes);
  }

  private static int[] settings(int format, int width, int height) {
    return new int[] {format, width, height, 0, 0, 0, 0};
  }

  private static ByteBuffer direct(ByteBuffer buffer) {
    DragonetException.require(
        buffer.hasRemaining(), "a frame's buffer has no bytes left; if you have just filled it, rewind it");
    ByteBuffer own = buffer.slice();
    return own.isDirect() ? own : ByteBuffer.allocateDirect(own.capacity()).put(own);
  }
}
