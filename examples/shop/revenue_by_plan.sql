-- Revenue by the plan that each customer had when they ordered. The unknown member has no plan.
SELECT d.plan, count(*) AS orders, sum(f.amount) AS revenue
FROM fact_orders f
JOIN dim_customer d ON d.scd_id = f.customer_sk
GROUP BY d.plan
ORDER BY revenue DESC;
