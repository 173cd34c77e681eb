package retrorocket;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * The one change that the agent makes to a class. A library for bytecode would be many times the size of this jar, and
 * could clash with the application's.
 */
final class ClassFile {
    private static final int POOL_COUNT_AT = 8;
    private static final int UTF8 = 1;
    private static final int LONG = 5;
    private static final int DOUBLE = 6;
    private static final int CLASS = 7;
    private static final int METHOD = 10;
    /** The length of a constant after its tag, by tag. Zero stands for a tag that is not expected. */
    private static final int[] CONSTANT_BYTES = {0, 0, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4};
    private static final byte NEW = (byte) 0xBB;
    private static final byte DUP = 0x59;
    private static final byte INVOKE_SPECIAL = (byte) 0xB7;
    /** The length of "new CLASS; dup; invokespecial CONSTRUCTOR". */
    private static final int CREATION_BYTES = 7;

    private final byte[] bytes;
    private final ByteBuffer view;
    /** Where each constant's tag lies. */
    private final int[] constants;
    private final int poolEnd;

    ClassFile(byte[] bytes) throws IOException {
        this.bytes = bytes;
        view = ByteBuffer.wrap(bytes);
        constants = new int[view.getChar(POOL_COUNT_AT)];
        int at = POOL_COUNT_AT + 2;
        int index = 1;
        while (index < constants.length) {
            constants[index] = at;
            int tag = bytes[at] & 0xFF;
            at += 1 + lengthAfterTag(tag, at);
            index += tag == LONG || tag == DOUBLE ? 2 : 1;
        }
        poolEnd = at;
    }

    private int lengthAfterTag(int tag, int at) throws IOException {
        if (tag == UTF8) {
            return 2 + view.getChar(at + 1);
        }
        if (tag >= CONSTANT_BYTES.length || CONSTANT_BYTES[tag] == 0) {
            throw new IOException("its class file has a constant of the unknown kind " + tag);
        }
        return CONSTANT_BYTES[tag];
    }

    /** Returns the class with its first "new old()" turned into "new replacement()". */
    byte[] withNewReplaced(String old, String replacement) throws IOException {
        int creation = findCreation(old);
        int constructor = constants[view.getChar(creation + 5)];
        int nameIndex = constants.length;
        int classIndex = nameIndex + 1;
        int constructorIndex = nameIndex + 2;

        byte[] changed = Arrays.copyOf(bytes, bytes.length);
        ByteBuffer.wrap(changed)
            .putChar(POOL_COUNT_AT, (char) (constructorIndex + 1))
            .putChar(creation + 1, (char) classIndex)
            .putChar(creation + 5, (char) constructorIndex);

        ByteArrayOutputStream result = new ByteArrayOutputStream();
        DataOutputStream out = new DataOutputStream(result);
        out.write(changed, 0, poolEnd);
        out.writeByte(UTF8);
        out.writeUTF(replacement);
        out.writeByte(CLASS);
        out.writeShort(nameIndex);
        out.writeByte(METHOD);
        out.writeShort(classIndex);
        out.writeShort(view.getChar(constructor + 3));
        out.write(changed, poolEnd, changed.length - poolEnd);
        return result.toByteArray();
    }

    private int findCreation(String type) throws IOException {
        for (int at = poolEnd; at + CREATION_BYTES <= bytes.length; at++) {
            boolean isCreation = bytes[at] == NEW && bytes[at + 3] == DUP && bytes[at + 4] == INVOKE_SPECIAL;
            if (isCreation && type.equals(className(view.getChar(at + 1)))) {
                return at;
            }
        }
        throw new IOException("this release of the client makes no " + type);
    }

    /** Returns null unless a class has this index. */
    private String className(int index) throws IOException {
        if (index >= constants.length || bytes[constants[index]] != CLASS) {
            return null;
        }
        int text = constants[view.getChar(constants[index] + 1)] + 1;
        return new DataInputStream(new ByteArrayInputStream(bytes, text, bytes.length - text)).readUTF();
    }
}
