import java.util.concurrent.CountDownLatch;

/** With a number: sleeps for so many seconds. Without: two threads deadlock. */
public class Blocked {
    static final Object first = new Object(), second = new Object();
    static final CountDownLatch both = new CountDownLatch(2);

    static void knownWait(double seconds) throws InterruptedException {
        Thread.sleep((long) (seconds * 1000));
    }

    static void transfer(Object from, Object to) {
        synchronized (from) {
            both.countDown();
            while (both.getCount() > 0)
                Thread.yield();
            synchronized (to) {
                System.out.println("no deadlock");
            }
        }
    }

    static void pay() {
        payOnCondition();
    }

    /** Its name must not make the wait one for a condition. */
    static void payOnCondition() {
        transfer(first, second);
    }

    static void awaitShutdown() {
        try {
            new CountDownLatch(1).await();
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    static void refund() {
        transfer(second, first);
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments.length > 0) {
            knownWait(Double.parseDouble(arguments[0]));
            return;
        }
        Thread paying = new Thread(Blocked::pay);
        paying.start();
        new Thread(Blocked::refund).start();
        new Thread(Blocked::awaitShutdown).start();
        paying.join();
    }
}
