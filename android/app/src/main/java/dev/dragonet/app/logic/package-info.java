/** The app's logic. It uses no Android classes, so its tests run on any JVM. */
package dev.dragonet.app.logic;
