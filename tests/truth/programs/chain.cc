// Templates, a virtual call and exceptions.
#include <stdexcept>

#include "work.h"

namespace shop {

struct Job {
    virtual ~Job() = default;
    virtual void run() = 0;
};

template <typename Count> struct Order : Job {
    KEEP void run() override {
        outer(Count{20000});
        throw std::runtime_error("done");
    }
};

KEEP void serve(Job &job) {
    for (;;) {
        try {
            job.run();
        } catch (const std::runtime_error &) {
            sink = 0;
        }
    }
}

} // namespace shop

KEEP int main() {
    shop::Order<int> order;
    say_ready();
    shop::serve(order);
}
