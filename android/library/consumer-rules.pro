# The JNI code looks these up by name.
-keep class dev.dragonet.Native { *; }
-keep interface dev.dragonet.Native$Stream { *; }
-keepclassmembers class * implements dev.dragonet.Native$Stream { boolean accept(int, byte[]); boolean goesOn(); }
-keep class dev.dragonet.Frame { int[] settings; int[] strides; java.nio.ByteBuffer[] planes; }
