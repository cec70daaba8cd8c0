# C++ finds these by name.
-keep class dev.dragonet.Native { *; }
-keep interface dev.dragonet.Native$Stream { *; }
-keepclassmembers class * implements dev.dragonet.Native$Stream { boolean accept(int, byte[]); boolean goesOn(); }
