-- Revenue by the plan that each customer had when they ordered.
SELECT d.plan, count(*) AS orders, sum(o.amount) AS revenue
FROM orders o
LEFT JOIN dim_customer d ON d.id = o.customer_id AND valid_at(d, o.ordered_at)
GROUP BY d.plan
ORDER BY revenue DESC;
