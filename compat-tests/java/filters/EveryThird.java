package filters;

import com.alibaba.rocketmq.common.filter.MessageFilter;
import com.alibaba.rocketmq.common.message.MessageExt;

public class EveryThird implements MessageFilter {
    @Override
    public boolean match(MessageExt message) {
        // 序号大于 10 且能被 3 整除
        String sequence = message.getUserProperty("SequenceId");
        if (sequence == null) {
            return false;
        }
        int number = Integer.parseInt(sequence);
        return number > 10 && number % 3 == 0;
    }
}
